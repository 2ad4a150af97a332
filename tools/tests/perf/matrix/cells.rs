//! Running the cells, and skipping them.

use bellpull_tests::cuda::{select, stand_in};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{ENDLESS, Folder, card, child_of, column};
use crate::finish;

#[test]
fn every_kind_of_cell_is_measured_and_the_models_are_labelled() {
    let folder = Folder::with(
        "tests = ['tag_lat', 'am_bw']\ncalls = ['blocking', 'async']\ntransports = ['shm', 'rc']\n\
         device = 'model:connectx-6'\nsizes = '20K'\nwindow = 2\n[[group]]\n\
         [[group]]\ntests = 'tag_lat'\ncalls = 'blocking'\ntransports = ['tcp', 'dc', 'ud']",
    );
    // A launcher's variables are not for the cells.
    let mut command = folder.command("m.toml --json --markdown m.md --html m.html");
    let (status, report) =
        finish(command.envs([("PMI_RANK", "0"), ("PMI_SIZE", "3")]).spawn().unwrap());
    assert_eq!((status, &report["summary"]["new"]), (0, &11.into()), "{report}");
    for cell in report["cells"].as_array().unwrap() {
        let is_cardless = cell["transport"] == "shm" || cell["transport"] == "tcp";
        assert_eq!((&cell["model"], &cell["size"]), (&(!is_cardless).into(), &20480.into()));
        assert_eq!(cell["ns"], cell["samples"][0]["ns"]);
        let rate = (cell["test"] == "am_bw").then(|| 20480.0 / cell["ns"].as_f64().unwrap());
        assert_eq!(cell["gb_per_s"].as_f64().map(|it| it as f32), rate.map(|it| it as f32));
    }
    for file in ["m.md", "m.html"] {
        assert_eq!(folder.read(file).matches("Timings of the software model").count(), 3);
    }
}

#[test]
fn what_the_machine_lacks_is_skipped_with_the_reason() {
    let groups = [
        ("memory = 'gpu'", "GPU"),
        ("transports = 'rc'\ndevice = 'mlx5_99'", "mlx5_99"),
        ("transports = 'dc'\ndevice = 'model:card.toml'", "does not advertise DC"),
        ("transports = 'verbs'\ndevice = 'model:connectx-6'", "a card that the kernel drives"),
        ("tests = 'get'\ncalls = 'async'", "only with blocking calls"),
        ("tests = 'fadd'\nsizes = 9", "an atomic has 8 bytes"),
    ];
    let folder = Folder::with(&groups.map(|it| format!("[[group]]\n{}\n", it.0)).concat());
    folder.write("card.toml", &card("[chosen.general]\ndct = 0"));
    let report = folder.run("m.toml", 0);
    assert_eq!(column(&report["cells"], "verdict"), ["skipped"; 6]);
    for (reason, (_, words)) in column(&report["cells"], "detail").into_iter().zip(groups) {
        assert!(reason.contains(words), "{reason}");
    }
}

#[test]
fn gpu_cells_run_where_there_is_a_gpu() {
    let Some(_) = stand_in() else { return };
    let folder = Folder::with(
        "memory = 'cuda'\ncalls = ['blocking', 'async']\ntransports = ['shm', 'rc']\n\
         device = 'model:connectx-6-dx'\nsizes = '140K'",
    );
    let mut command = folder.command("m.toml --json");
    let (status, report) =
        finish(select(&mut command).env("CUDA_VISIBLE_DEVICES", "0").spawn().unwrap());
    assert_eq!((status, column(&report["cells"], "verdict")), (0, vec!["new"; 4]), "{report}");
    assert_eq!(report["facts"]["GPU"], "Stand-in");
}

#[test]
fn a_cell_that_crashes_hangs_or_fails_ends_no_other() {
    let folder = Folder::with(&format!(
        "repeats = 2\n[[group]]\n{ENDLESS}\n[[group]]\n{ENDLESS}\nsizes = 9\ntimeout = 0.5\n\
         [[group]]\ntransports = 'rc'\nfaults = 'refuse=create_qp'\n[[group]]"
    ));
    let matrix = folder.start("m.toml");
    // The survey of the model comes first, and has no other side.
    let is_a_cell = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|it| it.contains("--size=8"))
    };
    let cell = super::soon(|| Some(child_of(matrix.id())).filter(is_a_cell));
    kill(Pid::from_raw(cell as i32), Signal::SIGKILL).unwrap();

    let (status, report) = finish(matrix);
    let (cells, never) = (&report["cells"], "never_passed");
    assert_eq!((status, column(cells, "verdict")), (1, vec![never, never, never, "new"]));
    for (detail, words) in column(cells, "detail").into_iter().zip(["SIGKILL", "hung", "CREATE_QP"])
    {
        assert!(detail.contains(words), "{detail}");
    }
    assert_eq!(cells[3]["samples"].as_array().unwrap().len(), 2);
}
