"""What is stored: the job file, plans and parts, and the migration of older formats."""
