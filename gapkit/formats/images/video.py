"""Reading a video frame by frame, and writing one, with PyAV."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from gapkit.errors import BadFile
from gapkit.formats.limits import check_pixel_count

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv"}
VIDEO_SUFFIXES |= {".mts", ".m2ts", ".ts", ".3gp", ".ogv", ".h264", ".h265", ".mjpeg"}
DEFAULT_RATE = Fraction(25)
MAX_MISSING_S = 0.2  # by which a whole file's packets may end before its stated duration


def upright_pixels(frame: Any) -> np.ndarray:
    """Return uint8 RGB, turned as a player shows it: phones store portrait video on its side."""
    pixels = frame.to_ndarray(format="rgb24")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


class Video:
    """Iterating it decodes the frames. Afterwards, `damage` says if it ended early."""

    def __init__(self, path: Path) -> None:
        import av

        self.path = path
        self.damage: BadFile | None = None
        try:
            self._container = av.open(path)  # A string with a colon would be taken for a URL.
        except av.FFmpegError as error:
            raise BadFile(path, f"not a video, or truncated ({error.strerror})") from error
        self._stream = cast(Any, self._container.streams.best("video"))
        if not (self._stream and self._stream.cctx):
            raise BadFile(path, "it holds no video that can be decoded")
        check_pixel_count(path, self._stream.cctx.width, self._stream.cctx.height)
        self.rate = self._stream.average_rate or self._stream.guessed_rate or DEFAULT_RATE
        self._start = (self._container.start_time or 0) / av.time_base
        self._duration = (self._container.duration or 0) / av.time_base
        self.frames: int = self._stream.frames or round(self._duration * self.rate)  # as stated

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def _is_truncated(self, packets: int, end_s: float) -> bool:
        """FFmpeg takes the end of a cut file for the end of the video, so compare its header."""
        stated_s = self.frames / self.rate if packets < self._stream.frames else self._duration
        is_cut_index = "mp4" in self._container.format.name and packets < self._stream.frames
        return is_cut_index or end_s - self._start < stated_s - MAX_MISSING_S - 1 / self.rate

    def __iter__(self) -> Iterator[tuple[float, Any]]:
        """Yield each frame, after its time in seconds from the first."""
        import av

        count, packets, end_s, first_s, is_damaged = 0, 0, 0.0, None, False
        try:
            for packet in self._container.demux():
                if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                    end_s = max(end_s, float((ticks + (packet.duration or 0)) * packet.time_base))
                if packet.stream is None or packet.stream.index != self._stream.index:
                    continue
                packets += bool(packet.size)
                is_damaged |= packet.is_corrupt
                # A partial packet would decode to a partly wrong frame.
                for frame in [] if packet.is_corrupt else self._stream.decode(packet):
                    time_s = float(count / self.rate) if frame.time is None else frame.time
                    first_s = time_s if first_s is None else first_s
                    yield time_s - first_s, frame
                    count += 1
        except av.FFmpegError:
            is_damaged = True
        if is_damaged or not count or self._is_truncated(packets, end_s):
            of_stated = f" of {self.frames}" * (self.frames > count)
            self.damage = BadFile(
                self.path, f"truncated or corrupt; read {count}{of_stated} frames"
            )


def write_video(path: Path, pictures: Iterable[np.ndarray], rate: Fraction) -> None:
    """Write H.264 in MP4, at the size of the first picture."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate, {"preset": "veryfast"})
        for number, picture in enumerate(pictures):
            if not number:  # Halved chroma needs even sides.
                stream.cctx.height, stream.cctx.width = (n + n % 2 for n in picture.shape[:2])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
