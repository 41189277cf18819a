//! `frit classify`.

use std::fs;
use std::path::Path;
use std::process::Command;

use frit_models::ImageClassifier;
use serde_json::{Value, json};

use crate::program::{Run, frit};
use crate::tiny;

fn classify(model: &Path, arguments: &[&str]) -> Command {
    let mut command = frit(&["classify", "--model"]);
    command.arg(model).args(arguments).current_dir(tiny::fixture("images"));
    command
}

#[test]
fn each_image_gets_the_library_s_five_labels_as_lines_or_in_json() {
    let (folder, images) = (tiny::model("basic"), ["rgb.jpg", "tall.png"]);
    let model = ImageClassifier::load(&folder).unwrap();
    let (json, mut text) = (classify(&folder, &images).arg("--json").json(), String::new());
    assert_eq!(json["images"].as_array().unwrap().len(), 2);
    for (number, image) in images.into_iter().enumerate() {
        let entry = &json["images"][number];
        assert_eq!((&entry["path"], entry["labels"].as_array().unwrap().len()), (&json!(image), 5));
        text += &format!("{image}\n");
        for (rank, best) in model.classify(tiny::image(image), 5).unwrap().into_iter().enumerate() {
            assert_eq!(entry["labels"][rank]["label"], best.label);
            assert_eq!(entry["labels"][rank]["score"].as_f64().unwrap() as f32, best.score);
            text += &format!("  {:.4}  {}\n", best.score, best.label);
        }
    }
    assert_eq!(classify(&folder, &images).text(), text);
}

#[test]
fn control_characters_in_a_label_are_escaped() {
    let labels: Value = (0..7).map(|class| (class.to_string(), "it's\u{1b}\n")).collect();
    let folder = tiny::changed("basic", &json!({"config.json": {"id2label": labels}}));
    assert!(classify(folder.path(), &["rgb.png"]).text().ends_with("  it's\\u001b\\u000a\n"));
}

#[test]
fn bad_input_is_one_message() {
    let (model, folder) = (tiny::model("basic"), tempfile::tempdir().unwrap());
    classify(&model, &[]).fails(2, "<IMAGE>");
    classify(&model, &["rgb.png", "absent.png", "--json"]).fails(1, "absent.png: ");
    classify(&tiny::model("bert"), &["rgb.png"]).fails(1, r#"`model_type` "bert" is not supported"#);
    frit(&["classify", "x.png"]).fails(1, "cannot get the model microsoft/resnet-50");

    let jpeg = fs::read(tiny::image("rgb.jpg")).unwrap();
    for (contents, expected) in [
        (&b""[..], "bad.jpg: the file is empty"),
        (b"words", "bad.jpg: not a JPEG or PNG image"),
        (&jpeg[..jpeg.len() - 200], "bad.jpg: the JPEG image is damaged"),
    ] {
        fs::write(folder.path().join("bad.jpg"), contents).unwrap();
        classify(&model, &["bad.jpg"]).current_dir(folder.path()).fails(1, expected);
    }
}
