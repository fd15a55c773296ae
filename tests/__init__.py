"""The tests across crates. README.md says what lies where."""
