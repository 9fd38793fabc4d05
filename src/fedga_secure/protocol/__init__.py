"""Server and Participant: state machines that exchange signed bytes."""
