"""Prints file size against PSNR for plain conversion and for compression to a target.

Usage: python compare_compression.py [SCENE]
"""

import sys
from pathlib import Path

import pysplatio as sio

# Every tenth Gaussian of the demo keeps the example quick.
scene = sio.load(sys.argv[1]) if len(sys.argv) > 1 else sio.Scene(sio.demo_scene().splats[::10])

for name in ("converted.spz", "converted.sog"):
    sio.save(scene, name, force=True)
    report = sio.compare(scene, name)
    print(f"{name:<24}{Path(name).stat().st_size:>12,} bytes  {report['psnr']:.1f} dB")

for target_psnr in (35, 42):
    name = f"compressed-{target_psnr}.splatio"
    report = sio.compress(scene, name, psnr=target_psnr, force=True)
    print(f"{name:<24}{report['bytes']:>12,} bytes  {report['psnr']:.1f} dB")
