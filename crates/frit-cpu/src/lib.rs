//! Internal to frit: the CPU back end.
