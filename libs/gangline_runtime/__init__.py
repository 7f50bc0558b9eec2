"""What every service process needs: a clock, logging and health."""
