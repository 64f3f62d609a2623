"""layers.py finds each kind of mistake, in a tree that is made up."""

import tempfile
import unittest
from pathlib import Path

import layers


def mistakes_in(files):
    """`files` gives what each file includes."""
    with tempfile.TemporaryDirectory() as root:
        for name, includes in files.items():
            file = Path(root, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("".join(f"#include {include}\n" for include in includes.split()))
            Path(root, Path(name).parts[0], "CMakeLists.txt").touch()
        return list(layers.mistakes(Path(root)))


class Layers(unittest.TestCase):
    def test_an_include_may_point_any_way_down(self):
        files = {
            "daemon/a.cpp": '"daemon/a.hpp" "daemon/policy/b.hpp" "base/c.hpp" <vector>',
            "daemon/a.hpp": "",
            "daemon/policy/b.hpp": "",
            "base/c.hpp": "",
            "tests/daemon/policy/b_test.cpp": "",
        }
        self.assertEqual(mistakes_in(files), [])

    def test_an_include_may_not_point_up_or_aside_however_it_is_written(self):
        for file, include, included in [
            ("base/a.hpp", '"ipc/b.hpp"', "ipc/b.hpp"),
            ("daemon/jobs/a.hpp", '"daemon/memory/b.hpp"', "daemon/memory/b.hpp"),
            ("daemon/jobs/a.hpp", '"../b.hpp"', "daemon/b.hpp"),
            ("daemon/policy/a.hpp", '"ipc/wire_generated.h"', "ipc/wire.fbs"),
            ("daemon/a.cpp", "<vrampool/b.h>", "libclient/include/vrampool/b.h"),
            ("libclient/torch/a.cpp", "<base/b.hpp>", "base/b.hpp"),
            ("cli/a.cpp", '"tests/sim/b.hpp"', "tests/sim/b.hpp"),
        ]:
            self.assertEqual(
                mistakes_in({file: include, included: ""}),
                [f"{file} includes {included}, which is not below it"],
            )

    def test_a_new_folder_needs_a_place_in_the_order(self):
        for file in ("daemon/misc/a.cpp", "misc/a.cpp"):
            [mistake] = mistakes_in({file: ""})
            self.assertIn(f"lacks {Path(file).parent}", mistake)

    def test_two_classes_of_a_folder_may_not_use_each_other(self):
        files = {"ipc/a.hpp": "", "ipc/a.cpp": '"ipc/b.hpp"', "ipc/b.hpp": '"a.hpp"'}
        [mistake] = mistakes_in(files)
        self.assertIn("ipc/a > ipc/b", mistake)

    def test_a_folder_of_unit_tests_needs_its_folder_of_code(self):
        [mistake] = mistakes_in({"daemon/a.cpp": "", "tests/daemon/misc/a_test.cpp": ""})
        self.assertIn("no folder daemon/misc", mistake)


if __name__ == "__main__":
    unittest.main()
