"""The choice of devices and GID index, on sysfs trees with known answers."""


def test_every_sysfs_tree(score):
    assert score("fabric", "sysfs.json") == "fabric: 10 of 10"


def test_the_trees_that_users_reported(score):
    assert score("fabric", "reported/sysfs.json") == "fabric: 3 of 3"
