//! The TOML file and the options.

use super::{FORMAT_1, Folder, column};

#[test]
fn the_built_in_matrix_has_every_combination_and_is_the_one_in_the_manual() {
    let folder = Folder::with("");
    let built_in = folder.run("--list", 0);
    let names = column(&built_in["cells"], "name");
    assert_eq!(names.len(), 4 * 2 * 6 * 2 * 3);
    assert!(names.contains(&"am_bw async 1 MiB, shm, cuda"), "{names:?}");

    let manual = include_str!("../../../../docs/matrix.md");
    assert!(manual.contains(include_str!("../../../src/perf/matrix/default.toml")));
    for example in manual.split("```toml\n").skip(1) {
        folder.write("m.toml", example.split("```").next().unwrap());
        folder.run("m.toml --list", 0);
    }
}

#[test]
fn a_file_may_be_written_as_people_and_editors_write_it() {
    let folder = Folder::with("");
    folder.write(
        "m.toml",
        "\u{feff}tests = ' AM_LAT '\r\ncalls = ['Async', 'async']\r\ntransports = 'TCP'\r\n\
         memory = 'host'\r\nsizes = ['1 MiB', 0x400, 1_024, '8']\r\ntolerance = '12.5%'\r\n",
    );
    assert_eq!(
        column(&folder.run("m.toml --list", 0)["cells"], "name"),
        ["8 B", "1 KiB", "1 MiB"].map(|size| format!("am_lat async {size}, tcp, heap"))
    );
}

#[test]
fn a_mistake_is_named_with_its_line_before_anything_runs() {
    let folder = Folder::with("");
    for (text, words) in [
        ("\nsize = 8", "m.toml: line 2: \"size\" is not one of tests, calls"),
        ("sizes = [\n8,\n'1.5M']", "line 3: sizes has \"1.5M\": a size is a whole number"),
        ("sizes = [-1]", "sizes has \"-1\""),
        ("sizes = []", "sizes is empty"),
        ("sizes = [8", "line 1"),
        ("transports = 'auto'", "one of rc, dc, ud, verbs, shm, tcp"),
        ("tests = 'all_to_all'", "one of tag_lat"),
        ("calls = true", "no boolean"),
        ("tolerance = 0.25", "from 1 to 1000, in percent"),
        ("repeats = 0", "from 1 to 20"),
        ("cpus = [0, 100000]", "cannot run on processor"),
        ("faults = 'drop=2'", "faults has \"drop=2\""),
        ("faults = 'blackhole'\ndevice = 'mlx5_0'", "model:PROFILE"),
        ("device = 'model:connectx-2'", "connectx-6-dx"),
        ("device = 'mlx5_0:one'", "is not a device"),
        ("[[group]]\nkeep = 3", "line 2: \"keep\" is not one of"),
        ("future = 1\nformat = 2", "line 2: format has \"2\": this bellpull reads format 1"),
        (&format!("sizes = {:?}", Vec::from_iter(0..50)), "at most 4096 cells"),
        (&"#".repeat(300_000), "at most 262144 bytes"),
    ] {
        folder.write("m.toml", text);
        folder.refuses("m.toml", words);
    }
    folder.refuses("missing.toml", "missing.toml");
}

#[test]
fn no_output_takes_the_place_of_another_file() {
    let folder = Folder::with("");
    folder.write("h.json", FORMAT_1);
    folder.refuses("m.toml --html ./m.toml", "--html names the file that is to be read");
    folder.refuses("m.toml --history h.json --html ./h.json", "name the same file");
    folder.refuses("--history h.json --last --markdown h.json", "--markdown names the file");
    folder.refuses("m.toml --html missing/m.html", "cannot be written");
    assert_eq!(folder.read("h.json"), FORMAT_1);
}
