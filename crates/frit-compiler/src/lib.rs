//! Internal to frit: turns a graph into a plan of fused kernels.
