import json

from scratch import ScratchTest


class Tidy(ScratchTest):
    def setUp(self) -> None:
        super().setUp()
        self.environment["KEEL_TORCH_DIR"] = str(self.libtorch("torch"))
        self.stub("clang-tidy-22", '[[ $* != *"${BAD_UNIT:-nothing}"* ]] || { echo "a finding"; exit 1; }')
        self.write("prefix/include/gloo/rendezvous/store.h", "")
        self.write(self.clone / ".clang-tidy", "")
        (self.clone / "examples").mkdir()
        self.write(self.clone / "tests/fuzz/loose.cpp", "")
        source = self.write(self.clone / "src/core/files.cpp", "")
        unity = self.write(self.clone / "build-lint/keel_core.dir/Unity/unity_0_cxx.cxx", f'#include "{source}"\n')
        commands = [{"file": str(unity)}, {"file": str(self.clone / "src/kernels/pointwise/rope.cu")}]
        self.write(self.clone / "build-lint/compile_commands.json", json.dumps(commands, indent=2))

    def test_covers_each_cpp_file_once(self) -> None:
        self.expect(self.script("lint", "tidy"), 0, "tests/fuzz/loose.cpp: ok")
        self.assertEqual(len(self.calls("clang-tidy-22")), 2)

    def test_a_finding_in_any_unit_fails(self) -> None:
        for unit in ("unity_0", "loose.cpp"):
            self.environment["BAD_UNIT"] = unit
            self.expect(self.script("lint", "tidy"), 1, "a finding")

    def test_filters_by_source(self) -> None:
        self.expect(self.script("lint", "src/core/files"), 0, "unity_0_cxx.cxx: ok")
        self.assertEqual(len(self.calls("clang-tidy-22")), 1)
        self.expect(self.script("lint", "typo"), 1, "no unit matches typo")
