//! Models by name, from a mock of the Hub.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Barrier};

use serde_json::json;
use tempfile::TempDir;

use crate::mock_hub::{COMMIT, Fault, MODEL, MockHub};
use crate::program::{Run, frit, success};
use crate::support::{SHARDS, TinyModel};
use crate::tiny;

const WEIGHTS: &str = "model.safetensors";
const GENERATE: [&str; 5] = ["generate", "x", "--temperature=0", "--max-tokens=4", "--json"];

/// A hub, and a user with an empty cache.
struct Scene {
    hub: Arc<MockHub>,
    home: TempDir,
}

impl Scene {
    fn new() -> Self {
        Self::serving(TinyModel::new().files())
    }

    fn serving(files: BTreeMap<String, Vec<u8>>) -> Self {
        Self { hub: MockHub::start(files), home: tempfile::tempdir().unwrap() }
    }

    fn generate(&self) -> Command {
        self.run(&GENERATE)
    }

    fn run(&self, arguments: &[&str]) -> Command {
        self.run_model(arguments, MODEL)
    }

    fn run_model(&self, arguments: &[&str], model: &str) -> Command {
        let mut command = frit(arguments);
        command.args(["--model", model]).env_remove("HF_HUB_OFFLINE");
        command.env("HF_HOME", self.home.path()).env("HF_ENDPOINT", &self.hub.endpoint);
        command
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--owner--tiny").join(path)
    }

    fn snapshot(&self, file: &str) -> PathBuf {
        self.cached(&format!("snapshots/{COMMIT}/{file}"))
    }

    /// The files whose contents were fetched since this was last asked.
    fn downloaded(&self) -> Vec<String> {
        let requests = self.hub.take_requests().into_iter().filter(|request| request.method == "GET");
        requests.filter_map(|request| request.path.strip_prefix("/contents/").map(String::from)).collect()
    }

    #[track_caller]
    fn assert_no_trace_of(&self, file: &str) {
        assert!(!self.snapshot(file).exists());
        let blobs = names_in(&self.cached("blobs"));
        assert!(!blobs.iter().any(|blob| blob.starts_with(&self.hub.etag(file))), "{blobs:?}");
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// What the same model says from a folder.
fn expected_answer() -> String {
    frit(&GENERATE).arg("--model").arg(TinyModel::new().write().path()).text()
}

#[test]
fn one_gguf_file_is_fetched_by_its_name_and_then_found_in_the_cache() {
    let path = tiny::fixture("gguf/qwen3.gguf");
    let scene = Scene::serving(["a.gguf", "b.gguf"].map(|name| (name.into(), fs::read(&path).unwrap())).into());
    let generate = |file: &str| scene.run_model(&GENERATE, &format!("{MODEL}/{file}"));
    let expected = frit(&GENERATE).arg("--model").arg(&path).text();
    assert_eq!(generate("a.gguf").text(), expected);
    assert_eq!(scene.downloaded(), ["a.gguf"]);
    assert_eq!(generate("a.gguf").text(), expected);

    // With a folder of the owner's name at hand, it is a mistyped path.
    fs::create_dir(scene.home.path().join("owner")).unwrap();
    generate("b.gguf").current_dir(scene.home.path()).fails(1, "is not a file");
    assert!(scene.hub.take_requests().is_empty());
    generate("c.gguf").fails(1, "owner/tiny: the model has no c.gguf");
}

#[test]
fn a_download_fills_the_standard_cache_and_the_next_run_asks_nothing() {
    let scene = Scene::new();
    assert_eq!(scene.generate().text(), expected_answer());
    assert_eq!(fs::read_to_string(scene.cached("refs/main")).unwrap(), COMMIT);
    assert!(scene.cached(&format!(".no_exist/{COMMIT}/chat_template.jinja")).exists());
    for (file, contents) in TinyModel::new().files() {
        assert_eq!(fs::read(scene.snapshot(&file)).unwrap(), contents);
        #[cfg(unix)]
        assert_eq!(fs::read_link(scene.snapshot(&file)).unwrap(), Path::new("../../blobs").join(scene.hub.etag(&file)));
    }

    scene.hub.take_requests();
    assert_eq!(scene.generate().text(), expected_answer());
    assert!(scene.hub.take_requests().is_empty());
}

#[test]
fn a_snapshot_from_another_client_is_used_as_it_is() {
    let scene = Scene::new();
    fs::create_dir_all(scene.snapshot("")).unwrap();
    TinyModel::new().write_to(&scene.snapshot(""));
    fs::create_dir(scene.cached("refs")).unwrap();
    fs::write(scene.cached("refs/main"), COMMIT).unwrap();
    assert_eq!(scene.generate().text(), expected_answer());
    assert_eq!(scene.generate().env("HF_HUB_OFFLINE", "1").text(), expected_answer());
    assert!(scene.hub.take_requests().is_empty());
}

#[test]
fn shards_are_fetched_and_a_second_try_fetches_only_what_is_missing() {
    let scene = Scene::serving(TinyModel { sharded: true, ..TinyModel::new() }.files());
    scene.hub.set_fault(Fault::CutsOff(SHARDS[1]));
    scene.generate().fails(1, SHARDS[1]);
    scene.hub.set_fault(Fault::None);
    scene.hub.take_requests();
    assert_eq!(scene.generate().text(), expected_answer());
    assert_eq!(scene.downloaded(), [SHARDS[1]]);
    assert_eq!(scene.generate().env("HF_HUB_OFFLINE", "1").text(), expected_answer());
}

#[test]
fn a_faulty_download_is_one_message_and_leaves_nothing_behind() {
    for (fault, file, expected) in [
        (Fault::CutsOff(WEIGHTS), WEIGHTS, "cannot download model.safetensors of owner/tiny: it was cut off after"),
        (Fault::Shortens(WEIGHTS), WEIGHTS, "it was cut off after"),
        (Fault::Lengthens(WEIGHTS), WEIGHTS, "it is longer than"),
        (Fault::Corrupts(WEIGHTS), WEIGHTS, "it arrived damaged"),
        (Fault::Corrupts("tokenizer.json"), "tokenizer.json", "it arrived damaged"),
    ] {
        let scene = Scene::new();
        scene.hub.set_fault(fault);
        scene.generate().fails(1, expected);
        scene.assert_no_trace_of(file);
        scene.generate().env("HF_HUB_OFFLINE", "1").fails(1, "it is not all in the cache");
    }
}

#[test]
fn a_server_that_goes_quiet_is_given_up_on() {
    for (fault, expected) in [(Fault::Silent, "did not answer in time"), (Fault::Stalls("config.json"), "it stalled")] {
        let scene = Scene::new();
        scene.hub.set_fault(fault);
        scene.generate().env("HF_HUB_DOWNLOAD_TIMEOUT", "1").fails(1, expected);
    }
}

#[test]
fn a_refusal_is_explained_and_writes_nothing() {
    for (fault, expected) in [
        (Fault::Refuses(401, ""), "cannot get the model owner/tiny: it is not on"),
        (Fault::Refuses(404, "RepoNotFound"), "cannot get the model owner/tiny: it is not on"),
        (Fault::Refuses(403, "GatedRepo"), "it is gated: accept its terms"),
        (Fault::Refuses(503, ""), "503 Service Unavailable"),
        (Fault::RedirectsForEver, "redirects without end"),
    ] {
        let scene = Scene::new();
        scene.hub.set_fault(fault);
        scene.generate().fails(1, expected);
        assert!(names_in(scene.home.path()).is_empty());
    }
}

#[test]
fn no_network_and_no_cache_is_one_message() {
    let scene = Scene::new();
    scene.generate().env("HF_HUB_OFFLINE", "1").fails(1, "HF_HUB_OFFLINE is set");
    scene.generate().env("HF_ENDPOINT", "nonsense").fails(1, "HF_ENDPOINT must be");
    assert!(scene.hub.take_requests().is_empty());

    // This server hangs up on whoever calls.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    scene.generate().env("HF_ENDPOINT", endpoint).fails(1, "cannot reach");
}

#[test]
fn a_model_that_cannot_run_is_refused_before_its_weights_are_fetched() {
    let scene = Scene::serving(TinyModel::new().claiming(json!({"model_type": "gpt2"})).files());
    scene.generate().fails(1, "gpt2");
    assert_eq!(scene.downloaded(), ["config.json"]);

    for file in ["config.json", "tokenizer.json", WEIGHTS] {
        let mut files = TinyModel::new().files();
        files.remove(file);
        Scene::serving(files).generate().fails(1, &format!("owner/tiny: the model has no {file}"));
    }
}

#[test]
fn names_from_the_server_cannot_leave_the_cache() {
    for (header, expected) in [("x-repo-commit", "no valid commit"), ("x-linked-etag", "no valid etag")] {
        let scene = Scene::new();
        scene.hub.set_fault(Fault::Claims(header, "../../../outside"));
        scene.generate().fails(1, expected);
        assert!(!scene.home.path().join("outside").exists());
    }
    let mut files = TinyModel { sharded: true, ..TinyModel::new() }.files();
    let index = json!({"weight_map": {"x": "../../../../outside"}});
    files.insert("model.safetensors.index.json".into(), index.to_string().into());
    Scene::serving(files).generate().fails(1, "is not a plain file name");
}

#[test]
fn the_token_goes_to_the_hub_and_nowhere_else() {
    let scene = Scene::new();
    fs::write(scene.home.path().join("token"), "made-up\n").unwrap();
    assert_eq!(scene.generate().text(), expected_answer());
    let requests = scene.hub.take_requests();
    assert!(requests.iter().any(|request| request.to_storage));
    for request in requests {
        assert_eq!(request.authorization.as_deref(), (!request.to_storage).then_some("Bearer made-up"), "{request:?}");
    }
}

#[test]
fn processes_that_download_at_once_all_succeed() {
    let scene = Scene::new();
    scene.hub.set_fault(Fault::Gathers(WEIGHTS, Arc::new(Barrier::new(3))));
    for child in [(); 3].map(|()| scene.generate().spawn().unwrap()) {
        assert_eq!(success(child.wait_with_output().unwrap()), expected_answer());
    }
    assert_eq!(names_in(&scene.cached("blobs")).len(), TinyModel::new().files().len());
}

#[test]
#[cfg(unix)]
fn after_a_full_disk_or_a_kill_the_next_run_finishes_the_download_and_leaves_nothing_else() {
    use crate::program::Mishap;

    for mishap in [Mishap::FullDisk, Mishap::Kill] {
        let scene = Scene::new();
        mishap.strikes(&scene.generate());
        assert!(scene.snapshot("config.json").exists() && !scene.snapshot("tokenizer.json").exists());
        if matches!(mishap, Mishap::FullDisk) {
            scene.assert_no_trace_of("tokenizer.json");
        }
        assert_eq!(scene.generate().text(), expected_answer());
        assert_eq!(names_in(&scene.cached("blobs")).len(), TinyModel::new().files().len());
    }
}

#[test]
fn files_in_a_model_s_folders_are_cached_and_a_missing_one_is_fetched_again() {
    let (folder, dense) = (tiny::model("bert"), "2_Dense/model.safetensors");
    let (scene, expected) = (Scene::serving(tiny::files(&folder)), frit(&["embed", "x", "--model"]).arg(folder).text());
    let embed = || scene.run(&["embed", "x"]).text();
    assert_eq!(embed(), expected);
    #[cfg(unix)]
    assert_eq!(fs::read_link(scene.snapshot(dense)).unwrap(), Path::new("../../../blobs").join(scene.hub.etag(dense)));

    scene.hub.take_requests();
    assert_eq!(embed(), expected);
    assert!(scene.hub.take_requests().is_empty());

    for file in ["1_Pooling/config.json", dense, "modules.json"] {
        fs::remove_file(scene.snapshot(file)).unwrap();
        assert_eq!(embed(), expected, "{file}");
    }
}
