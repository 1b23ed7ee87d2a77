"""The tests, in unittest, since the GPU's host may have no pytest."""

# ruff: noqa: PT009

import json
import resource
import unittest
from typing import Any, ClassVar

from real_gpu.rig import Rig, why_no_torch


class OnGpu(unittest.TestCase):
    rig: ClassVar[Rig]


class Library(OnGpu):
    def test_both_backings_go_directly(self) -> None:
        for backing in ("map", "copy"):
            with self.subTest(backing):
                why = self.rig.upload(backing, 1, "careless")["why_staged"]
                self.assertNotIn("cannot register the model", why, "the driver said that it could")
                if why:
                    self.skipTest(f"the bytes are right, but were staged: {why}")

    def test_an_upload_has_nothing_written_to_the_drive(self) -> None:
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock
        self.rig.upload("map", 1)
        blocks = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock - before
        self.assertLess(512 * blocks, self.rig.source.stat().st_size // 10)

    def test_staging_arrives_whole(self) -> None:
        for word in ("staged", "copy-on-write"):
            with self.subTest(word):
                self.assertEqual(self.rig.upload("map", 1, word, "careless")["direct_bytes"], 0)

    def test_padded_rows_arrive_packed(self) -> None:
        self.rig.daemon.ctl("load", self.rig.source, "--name", "padded", "--pad-rows")
        self.assertGreater(self.rig.upload("padded", 1)["staged_bytes"], 0)
        self.rig.daemon.ctl("unload", "padded")

    def test_the_probe_reads_each_kind_of_memory(self) -> None:
        flags = ("--device", "gpu:0", "--range", "4KiB:4MiB", "--repeat", "1", "--json")
        report = json.loads(self.rig.daemon.ctl("probe", *flags).stdout)
        skipped = " ".join(note["message"] for note in report["notes"])
        kinds = {"device", "pinned"} | (set() if "managed" in skipped else {"managed"})
        self.assertEqual({run["memory"] for run in report["latency"]}, kinds)
        for run in report["latency"]:
            self.assertGreater(int(run["cycles"]), int(run["iterations"]))
        self.assertTrue(report["bandwidth"])


class Torch(OnGpu):
    def setUp(self) -> None:
        if reason := why_no_torch():
            self.skipTest(reason)
        import safetensors.torch
        import weightd

        self.expected = safetensors.torch.load_file(self.rig.source)
        self.model = weightd.open("map", "pt", "cuda:0", runtime_dir=self.rig.daemon.runtime_dir)
        self.addCleanup(self.model.close)

    def assert_same(self, ours: Any, theirs: Any) -> None:
        import torch

        self.assertTrue(ours.is_cuda and ours.is_contiguous())
        self.assertEqual((ours.dtype, ours.shape), (theirs.dtype, theirs.shape))
        # As integers, since random bytes hold NaNs.
        self.assertTrue(torch.equal(ours.cpu().view(torch.int16), theirs.view(torch.int16)))

    def test_load_file_gives_what_safetensors_does(self) -> None:
        import weightd.torch

        folder = self.rig.daemon.runtime_dir
        loaded = weightd.torch.load_file("copy", device="cuda:0", runtime_dir=folder)
        self.assertEqual(loaded.keys(), self.expected.keys())
        for name, tensor in loaded.items():
            self.assert_same(tensor, self.expected[name])

    def test_tensors_and_slices(self) -> None:
        name = "lm_head.weight"
        self.assert_same(self.model.get_tensor(name), self.expected[name])
        for index in (1, slice(2, 9), (..., slice(5, 50, 3)), slice(4, 4), [3, 0], (-1, None)):
            with self.subTest(index):
                self.assert_same(self.model.get_slice(name)[index], self.expected[name][index])

    def test_refilling_on_a_stream(self) -> None:
        import torch

        targets = self.model.get_tensors()
        stream = torch.cuda.Stream()
        for staged in (False, True):
            with torch.cuda.stream(stream):
                for tensor in targets.values():
                    tensor.zero_()
                sent = self.model.upload(targets, staged=staged)
            stream.synchronize()
            self.assertTrue(sent.path == "staged" or not staged)
            for name, tensor in targets.items():
                self.assert_same(tensor, self.expected[name])


def run_checks(rig: Rig, *kinds: type[OnGpu]) -> bool:
    OnGpu.rig = rig
    suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromTestCase, kinds))
    return unittest.TextTestRunner(verbosity=2).run(suite).wasSuccessful()
