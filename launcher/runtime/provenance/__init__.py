"""What a job ran on: its images, its model and its packages. The login node and the job both use these modules."""
