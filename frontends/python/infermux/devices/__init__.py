"""The devices that come with the package. Each is written with `infermux.plugin` alone."""
