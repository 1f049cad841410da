"""What every service needs: following the log, leading a role, health and metrics."""
