//! A model's `preprocessor_config.json`: from an image's bytes to the numbers that the model was trained on.

use frit::{DType, Result, Tensor};
use serde_json::json;

use super::resize::{Filter, Resizing, resize};
use crate::files::Json;

/// The preprocessor that ResNets use, under each of the names that it has had.
const CLASSES: [&str; 4] =
    ["ConvNextImageProcessor", "ConvNextImageProcessorFast", "ConvNextImageProcessorPil", "ConvNextFeatureExtractor"];
/// From this size up, it squeezes the whole image into the square and crops nothing.
const SQUEEZING_SIZE: usize = 384;
const LARGEST_SIZE: usize = 2048;

pub struct Preprocessor {
    /// The side of the square that the model sees.
    size: usize,
    /// How much of the image's shorter side that square covers.
    crop_fraction: f64,
    filter: Filter,
    scale: f32,
    mean: [f32; 3],
    deviation: [f32; 3],
}

impl Preprocessor {
    /// Settings that may be left out have the defaults of `transformers`.
    pub fn parse(json: &Json) -> Result<Self> {
        for key in ["image_processor_type", "feature_extractor_type"] {
            json.choice(key, &CLASSES.map(|class| (class, ())))?;
        }
        json.allow_only([("do_resize", json!(true)), ("do_center_crop", json!(false)), ("do_pad", json!(false))])?;
        let size = match json.section("size") {
            Ok(Some(sizes)) => sizes.size("shortest_edge")?,
            _ => json.size_or("size", SQUEEZING_SIZE)?,
        };
        if size > LARGEST_SIZE {
            return Err(json.error(format!("`size` is {size}, but the limit is {LARGEST_SIZE}")));
        }
        let crop_fraction = json.optional("crop_pct")?.unwrap_or(0.875);
        if !(0.01..=1.0).contains(&crop_fraction) {
            return Err(json.error(format!("`crop_pct` must be from 0.01 to 1, not {crop_fraction}")));
        }
        // By Pillow's numbers.
        let filter = json.choice("resample", &[(3, Filter::Bicubic), (2, Filter::Bilinear)])?;
        let is_on = |key| json.optional(key).map(|flag| flag != Some(false));
        let scale = if is_on("do_rescale")? { json.positive_or("rescale_factor", 1.0 / 255.0)? } else { 1.0 };
        let [mean, deviation] = match is_on("do_normalize")? {
            true => [per_channel(json, "image_mean")?, per_channel(json, "image_std")?],
            false => [[0.0; 3], [1.0; 3]],
        };
        if deviation.contains(&0.0) {
            return Err(json.error(format!("`image_std` {deviation:?} has a zero, which cannot be divided by")));
        }
        Ok(Self { size, crop_fraction, filter, scale, mean, deviation })
    }

    /// From bytes `[3, height, width]` to `f32`, `[3, size, size]`.
    pub fn apply(&self, image: &Tensor) -> Result<Tensor> {
        let [_, height, width] = image.dims()?;
        let sides = [height.get()?, width.get()?];
        let resizing = |side| Resizing::new(self.filter, side, self.resized(side, sides[0].min(sides[1])), self.size);
        let square = resize(image, sides.map(resizing))?.to_dtype(DType::F32);
        let column = |values: [f32; 3]| Tensor::from_vec(values.into(), [3, 1, 1]);
        Ok((square * self.scale - column(self.mean)) / column(self.deviation))
    }

    /// The length of a side before the crop.
    fn resized(&self, side: usize, shorter_side: usize) -> usize {
        if self.size >= SQUEEZING_SIZE {
            return self.size;
        }
        ((self.size as f64 / self.crop_fraction).floor() * side as f64 / shorter_side as f64) as usize
    }
}

/// The setting is one number, or one for each channel.
fn per_channel(json: &Json, key: &str) -> Result<[f32; 3]> {
    let values: [f32; 3] = match json.value(key) {
        Some(values) if values.is_array() => json.required(key)?,
        _ => [json.optional(key)?.unwrap_or(0.5); 3],
    };
    match values.iter().all(|value| value.is_finite()) {
        true => Ok(values),
        false => Err(json.error(format!("`{key}` must hold finite numbers, not {values:?}"))),
    }
}
