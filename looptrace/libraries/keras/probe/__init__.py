"""The code that runs inside a job that uses Keras."""
