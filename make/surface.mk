.PHONY: rust-docs rust-surface rust-snapshot command-snapshot

LINT_STEPS += rust-surface

rust-docs:
	rm -rf target/doc
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps -p infermux -p infermux-sdk -p infermux-abi

rust-surface: rust-docs
	$(PYTHON) tests/surface/rust.py | diff -u tests/surface/rust.txt - || { echo 'if it is meant: make rust-snapshot'; false; }

rust-snapshot: rust-docs ## Accept a change to the Rust API
	$(PYTHON) tests/surface/rust.py > target/rust.txt
	mv target/rust.txt tests/surface/rust.txt

command-snapshot: PROFILE := dev
command-snapshot: $(VENV)/.installed nvidia-fakes ## Accept a change to the command's flags or JSON
	PYTHONPATH=tests/cli $(VENV)/bin/python tests/surface/command.py > target/command.txt
	mv target/command.txt tests/surface/command.txt
