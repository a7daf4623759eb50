"""scripts/keel, scripts/test and .ci/run."""

from concurrent.futures import ThreadPoolExecutor

from scratch import ScratchTest


class WithLibTorch(ScratchTest):
    def setUp(self) -> None:
        super().setUp()
        self.environment["KEEL_TORCH_DIR"] = str(self.libtorch("torch"))


class Keel(WithLibTorch):
    def test_hands_over_folder_arguments_input_and_status_through_a_symlink(self) -> None:
        link = self.folder / "link"
        link.symlink_to(self.clone / "scripts/keel")
        result = self.run_program(link, "two words", "", stdin="input")
        self.expect(result, 3, "Linking keel")
        self.assertEqual(result.stdout, f"{self.folder}\n<two words><>input")
        self.assertIn("--target keel ", self.calls("cmake --build")[0])

    def test_is_silent_when_up_to_date(self) -> None:
        self.script("keel")
        self.assertEqual(self.script("keel").stderr, "")

    def test_configures_again_only_for_another_libtorch(self) -> None:
        self.script("keel")
        del self.environment["KEEL_TORCH_DIR"]
        self.expect(self.script("keel"), 3)
        self.assertEqual(len(self.calls("cmake -S")), 1)
        self.environment["KEEL_TORCH_DIR"] = str(self.libtorch("other"))
        self.script("keel")
        self.assertTrue(self.calls("cmake -S")[1].endswith("/other"))

    def test_provides_the_hubs_package_to_each_command_that_may_download(self) -> None:
        self.stub("python3", '[[ $* != "-c import huggingface_hub" ]]')  # It is lacking, and pip leaves nothing.

        def installs(*arguments: str) -> bool:
            return "installing huggingface_hub" in self.script("keel", *arguments).stderr

        for command in ("tune", "import", "forecast", "backtest"):
            self.assertTrue(installs(command, "owner/model"), command)
            self.assertFalse(installs(command, str(self.folder)), command)
        self.assertTrue(installs("import", str(self.folder), "--tokenizer", "owner/tokenizer"))
        self.assertFalse(installs("train", "quickstart"))

    def test_a_failed_build_runs_nothing(self) -> None:
        self.environment["BUILD_FAILS"] = "1"
        self.expect(self.script("keel"), 2, "the build failed")

    def test_two_calls_at_once_build_once(self) -> None:
        self.environment["BUILD_SECONDS"] = "0.5"
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(self.script, ["keel", "keel"]))
        self.assertEqual([result.returncode for result in results], [3, 3])
        self.assertEqual(sum("Linking" in result.stderr for result in results), 1)


class Test(WithLibTorch):
    def test_runs_ctest_without_the_tokenizer(self) -> None:
        self.stub("ctest", 'echo "threads: $OMP_NUM_THREADS"')
        result = self.script("test", "-R", "Formula")
        self.expect(result, 0, "will skip")
        self.assertEqual(result.stdout, "threads: 1\n")
        self.assertTrue(self.calls("ctest")[0].endswith(" -R Formula"))

    def test_turns_the_tests_on_once_in_a_build_without_them(self) -> None:
        for name in ("keel", "test", "test", "keel"):
            self.script(name)
        self.assertEqual(["-DKEEL_TESTS=ON" in call for call in self.calls("cmake -S")], [False, True])

    def test_alone_needs_googletest(self) -> None:
        (self.folder / "prefix/include/gtest/gtest.h").unlink()
        with (self.clone / "scripts/setup").open("a") as setup:
            setup.write("system_prefixes=()\n")
        self.expect(self.script("keel"), 3)
        self.expect(self.script("test"), 2, "libgtest-dev")

    def test_keeps_no_download_with_the_wrong_hash(self) -> None:
        self.stub("curl", 'mkdir -p "$KEEL_CACHE/gpt2"; echo wrong >"${*: -2:1}"')
        self.expect(self.script("test"), 0, "does not have the SHA-256")
        self.assertEqual(list((self.folder / "cache/gpt2").iterdir()), [])

    def test_fails_if_either_suite_does(self) -> None:
        for program in ("ctest", "python3"):
            self.stub(program, "exit 1")
            self.expect(self.script("test"), 1)
            self.stub(program)


class Ci(WithLibTorch):
    def test_runs_every_part_and_fails_if_one_does(self) -> None:
        for name in ("test", "lint", "fuzz"):
            self.write(self.clone / "scripts" / name, "#!/bin/sh\n")
        self.stub("chromium")
        self.stub("cmake", '[[ $1 != --version ]] || echo "cmake version 3.25.1"')
        model = "build-cpu/run/checkpoints/step-5/model.safetensors"
        program = f"#!/bin/sh\nmkdir -p $(dirname {model})\necho weights >{model}\n"
        self.write(self.clone / "build-cpu/keel", program).chmod(0o755)
        self.expect(self.run_program("bash", self.clone / ".ci/run"), 0)

        self.write(self.clone / "build-cpu/keel", program + "exit 1\n")
        result = self.run_program("bash", self.clone / ".ci/run")
        self.expect(result, 1)
        outcomes = [line.split()[1] for line in result.stdout.splitlines()[-5:-1]]
        self.assertEqual(outcomes, ["ok", "FAILED", "ok", "ok"])
        self.expect(self.run_program("bash", self.clone / ".ci/run", "lint", "fuzz"), 0)
        self.expect(self.run_program("bash", self.clone / ".ci/run", "lint", "typo"), 2, "no part 'typo'")
