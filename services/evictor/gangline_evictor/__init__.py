"""The evictor: reports each deadline when it falls due."""
