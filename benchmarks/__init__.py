"""Speed and growth, each as a ratio within one run. docs/performance.md has the method."""
