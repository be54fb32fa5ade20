"""Writes the input videos of the format-1 fixtures into the working directory. See README.md."""

import math
from pathlib import Path

import av
import cv2
import numpy as np

FPS, WIDTH, HEIGHT = 10, 160, 120


def draw_frame(background, time, fighting, phase):
    """Two stick figures that walk, or that swing their limbs at each other."""
    frame = background.copy()
    for side, color in ((-1, (250, 240, 230)), (1, (20, 20, 40))):
        angle = time * (13 + 3 * side if fighting else 3) + phase
        distance = 11 + 6 * math.sin(angle * 0.7) if fighting else 45 + 25 * math.sin(time * 0.9 + phase + side)
        x, y = round(WIDTH / 2 + side * distance), 60
        neck = (x + round(7 * math.sin(angle) * fighting), y - 18)
        cv2.line(frame, (x, y + 4), neck, color, 7)
        cv2.circle(frame, (neck[0], neck[1] - 8), 5, color, cv2.FILLED)
        for offset in (0, math.pi):
            swing = math.sin(angle + offset) * (1.7 if fighting else 0.3)
            for joint, limb_angle in ((neck, swing), ((x, y + 4), -swing / 2)):
                end = (round(joint[0] + 22 * math.sin(limb_angle)), round(joint[1] + 22 * math.cos(limb_angle)))
                cv2.line(frame, joint, end, color, 3)
    return frame


def write_video(path, seed, seconds, fight=(0, 0), **container_options):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    background = cv2.resize(rng.integers(50, 190, (9, 12, 3), np.uint8), (WIDTH, HEIGHT))
    phase = rng.uniform(0, 6)
    with av.open(path, "w", container_options=container_options) as container:
        stream = container.add_stream("libx264", FPS, {"crf": "32", "bf": "0"}, width=WIDTH, height=HEIGHT)
        for time in np.arange(seconds * FPS) / FPS:
            frame = draw_frame(background, time, fight[0] <= time < fight[1], phase)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


if __name__ == "__main__":
    videos = Path("format-1-videos")
    rows = ["path,label,group"]
    for index, scene in enumerate(["bar", "gym", "hall", "lobby", "park", "shop"]):
        for label, action in enumerate(["walk", "fight"]):
            write_video(videos / "clips" / f"{scene}-{action}.mp4", index, 2, (0, 2 * label))
            rows.append(f"{scene}-{action}.mp4,{label},{scene}")
    (videos / "clips" / "clips.csv").write_text("\n".join(rows) + "\n")

    recordings = videos / "recordings"
    write_video(recordings / "entrance.mp4", 10, 10, (3, 7))
    write_video(recordings / "yard.mkv", 11, 14, (8, 12))
    write_video(recordings / "corridor.mp4", 12, 6)
    write_video(truncated := recordings / "truncated.mp4", 13, 10, movflags="faststart")
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size * 2 // 3])
    (recordings / "unreadable.mp4").write_text("This file has no video stream.\n")
