"""The picture of the memory at work. It needs Chromium."""

import io
import shutil

from PIL import Image
from playwright.sync_api import sync_playwright

from gltmn.analysis.memory import play_memory
from gltmn.runs.folder import ModelRun

from .lab import IMAGES


def save_animation(model: ModelRun, name: str, frames: int = 36, glide: int = 5) -> None:
    """The first frames of the report's animation, as a GIF."""
    pictures = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.set_viewport_size({"width": 900, "height": 600})
        page.set_content(str(play_memory(model).data))
        for frame in range(1, frames + 1):
            page.get_by_label("Frame").fill(str(frame))
            for step in range(1, glide + 1):
                page.evaluate("t => document.getAnimations().forEach(a => (a.pause(), a.currentTime = t))", 99 * step)
                pictures.append(Image.open(io.BytesIO(page.locator(".gltmn-view").screenshot())).convert("RGB"))
    palette = pictures[-1].quantize(96, Image.Quantize.FASTOCTREE)
    first, *rest = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    durations = ([70] * (glide - 1) + [450]) * frames
    first.save(IMAGES / f"{name}.gif", save_all=True, append_images=rest, duration=durations, loop=0)
