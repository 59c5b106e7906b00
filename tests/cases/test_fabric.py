"""The choice of devices and GID index, on sysfs trees with known answers."""


def test_every_sysfs_tree(score):
    assert score("fabric", "sysfs.json") == "fabric: 10 of 10"
