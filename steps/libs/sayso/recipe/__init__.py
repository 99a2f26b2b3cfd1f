"""Recipe stages, which read a data tree and write an experiment directory."""
