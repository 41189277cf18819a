//! Pretrained models for frit.
