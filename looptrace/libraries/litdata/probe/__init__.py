"""What runs inside a job that uses litdata."""
