"""The two tasks, and the interface that they implement."""
