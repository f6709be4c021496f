"""Nextflow. Its log and its cache say what it does, and a monitor beside each task measures."""
