"""Programs that test the Mooncake store before the workers start, and watch it afterwards."""
