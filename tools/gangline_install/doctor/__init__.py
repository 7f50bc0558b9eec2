"""What is wrong with an installation. It only reads, and tries writes as dry runs."""
