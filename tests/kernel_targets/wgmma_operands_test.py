"""Usage: wgmma_operands_test.py CUOBJDUMP NVDISASM OBJECT...

Plants faults in made-up machine code and in the built Hopper kernels', and expects the build's check to find each.
"""

import dataclasses
import os
import sys
import tempfile
import unittest
from pathlib import Path

from toolchain import ROOT, run
from wgmma_operands import Instruction, RejectedError, check_kernel, check_listing, kernels_in, wgmma_of

CUOBJDUMP, NVDISASM, *OBJECTS = sys.argv[1:]
# Sums in R24 to R55, and A in R8 to R11. The other wgmma has R56 to R87, and R12 to R15.
START = "HGMMA.64x64x16.F32.BF16 R24, R8, gdesc[UR4].tnspB, R24"
WGMMA, OTHER = f"{START}, gsb0", "HGMMA.64x64x16.F32.BF16 R56, R12, gdesc[UR4], RZ, !UPT, gsb0"
WAIT, WAIT_FOR_OLDER = "WARPGROUP.DEPBAR.LE gsb0, 0x0", "WARPGROUP.DEPBAR.LE gsb0, 0x1"
WRITE_A, READ_SUM = "MOV R11, RZ", "FADD R2, R3, -R55.reuse"


def listing_of(*lines: str) -> str:
    """Line n has the address 0xn0."""
    return "Function : kernel\n" + "".join(f"/*{16 * n:04x}*/ {line} ;\n" for n, line in enumerate([*lines, "EXIT"]))


class MadeUpCode(unittest.TestCase):
    def test_sound_code_passes(self) -> None:
        for lines in [
            (START, WGMMA, WAIT, WRITE_A, READ_SUM),
            (WGMMA, "MOV R12, R8", "MOV R56, R23", "ISETP.NE.AND P0, PT, R8, RZ, PT", "STS.128 [R8], R8", WAIT),
            (WGMMA, OTHER, WAIT_FOR_OLDER, WRITE_A, READ_SUM),
            (WGMMA, "BRA 0x30", WRITE_A, WAIT),
            (WRITE_A, WGMMA, WAIT, "@P0 BRA 0x0"),
            (WGMMA, "@P0 BRA 0x0", WAIT, READ_SUM),
        ]:
            with self.subTest(lines):
                check_listing(listing_of(*lines))

    def test_each_fault_is_found(self) -> None:
        for finding, lines in [
            ("MOV at 0x10 writes R11", (WGMMA, WRITE_A, WAIT)),
            ("FADD at 0x10 touches R55", (WGMMA, READ_SUM, WAIT)),
            ("touches R24", (WGMMA, "CS2R R24, SRZ", WAIT)),
            ("touches R52", (WGMMA, "STS.128 [R2], R52", WAIT)),
            ("writes R8", (WGMMA, "SHFL.IDX PT, R8, R2, RZ, 0x1f", WAIT)),
            ("writes R10", (WGMMA, "@P1 LDS.64 R10, [R2]", WAIT)),
            ("writes R11", (OTHER, WGMMA, WAIT_FOR_OLDER, WRITE_A)),
            ("writes R11", (START, WAIT, WRITE_A)),  # a wait covers closed groups only
            ("writes R11", (WGMMA, f"@P0 {WAIT}", WRITE_A)),
            ("writes R11", (WGMMA, f"@P0 {OTHER}", WAIT_FOR_OLDER, WRITE_A)),
            ("writes R11", (WGMMA, "@P0 BRA 0x30", WAIT, WRITE_A)),
            ("writes R11", (WGMMA, "BRA.DIV UR6, 0x30", WRITE_A, WAIT)),
            ("writes R11", (WGMMA, "@P0 EXIT", WRITE_A)),
            ("writes R11", (WRITE_A, WGMMA, "@P0 BRA 0x0", WAIT)),  # only in the loop's second turn
            ("writes R11", (WGMMA, "CALL.REL.NOINC 0x40", WRITE_A, "EXIT", "RET.REL.NODEC R2 0x0")),
            ("touches R24", (WGMMA, "HGMMA.64x64x16.F32.BF16 R56, R24, gdesc[UR4], R56, gsb0")),
            ("touches R40", (WGMMA, "HGMMA.64x64x16.F32.BF16 R40, gdesc[UR4], R40, gsb0")),
            ("writes R8", (WGMMA, "HGMMA.64x16x16.F32.BF16 R8, gdesc[UR4], R8, gsb0")),
            ("BRX at 0x10 cannot be checked", (WGMMA, "BRX R2 -0x20")),
            ("cannot be checked", ("QGMMA.64x64x32.F32.E4M3.E4M3 R24, gdesc[UR4], R24, gsb0",)),
            ("no wgmma", (WRITE_A,)),
        ]:
            with self.subTest(lines), self.assertRaisesRegex(RejectedError, finding):
                check_listing(listing_of(*lines))


@unittest.skipUnless(Path(CUOBJDUMP).exists() and Path(NVDISASM).exists(), "there is no disassembler")
class BuiltKernels(unittest.TestCase):
    def test_each_is_sound_until_a_fault_is_planted(self) -> None:
        os.environ["PATH"] += os.pathsep + str(Path(NVDISASM).parent)
        kernels = [kernel for file in OBJECTS for kernel in kernels_in(run([CUOBJDUMP, "-sass", file]))]
        self.assertGreaterEqual(len(kernels), len(OBJECTS))
        for name, code in kernels:
            with self.subTest(name):
                check_kernel(code)
                waits = [dataclasses.replace(one, name="NOP") if "DEPBAR" in one.name else one for one in code]
                self.assertRaises(RejectedError, check_kernel, waits)
                place, wgmma = [(place, found) for place, one in enumerate(code) if (found := wgmma_of(one))][-1]
                victim = (wgmma.a or wgmma.sums)[-1]
                code.insert(place + 1, Instruction(-1, False, "MOV", (f"R{victim}", "RZ")))
                self.assertRaisesRegex(RejectedError, f"R{victim}, which a running", check_kernel, code)


class TheBuild(unittest.TestCase):
    def finding(self, disassembler: str | None) -> str:
        """On an object, when the disassembler is this shell script."""
        with tempfile.TemporaryDirectory() as folder:
            tool, output = Path(folder, "cuobjdump"), Path(folder, "checks.cpp")
            if disassembler is not None:
                tool.write_text(f"#!/bin/sh\n{disassembler}\n")
                tool.chmod(0o700)
            settings = [f"-DCUOBJDUMP={tool}", f"-DNVDISASM={tool}", f"-DPYTHON={sys.executable}", f"-DOUTPUT={output}"]
            run(["cmake", "-DOBJECTS=one_sm90.cu.o", *settings, "-P", ROOT / "cmake/hopper_checks.cmake"])
            return output.read_text().split('{"one_sm90", R"(')[1].split(')"')[0]

    def test_only_a_passed_check_lets_a_kernel_run(self) -> None:
        sound = f"echo '{listing_of(WGMMA, WAIT)}'"
        self.assertEqual(self.finding(sound), "")
        self.assertIn("writes R11", self.finding(f"echo '{listing_of(WGMMA, WRITE_A)}'"))
        self.assertIn("could not be read", self.finding(f"{sound}; exit 1"))
        self.assertIn("could not be read", self.finding(f"echo '{listing_of(WGMMA, 'BRA 0x990')}'"))
        self.assertIn("no wgmma", self.finding(""))
        self.assertIn("takes cuobjdump", self.finding(None))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
