"""Sending the steps of jobs to workers, on this machine or on others."""
