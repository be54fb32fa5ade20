"""The public data sets by name: one that downloads, and where to get the others."""

import logging
import re
import shutil
import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import FileLock

from datamodules import cache
from datamodules.downloads import DownloadFailed, fetch
from datamodules.errors import UsageError, ZooError
from datamodules.files import sha256

SURVEILLANCE_FIGHT = "surveillance-fight"
REPOSITORY = "https://github.com/seymanurakti/fight-detection-surv-dataset"
COMMIT = "ff83b7c521e5ca4eb67a212cc42dbc54f39d6290"
# Of the files, not of the archive: GitHub does not promise to compress a commit the same way twice.
CHECKSUM = "9a3af249473ba6f195bb9a9bd3f7372a3e3504f652d2206229427c10bf7276bc"
MEMBER = re.compile(r"[^/]+/(LICENSE|videos\.txt|fight/fi[0-9]+\.mp4|noFight/nofi[0-9]+\.mp4)")


class PublicSet(NamedTuple):
    title: str
    authors: str
    terms: str
    url: str


SETS = {
    SURVEILLANCE_FIGHT: PublicSet("Surveillance Fight", "Aktı, Tataroğlu and Ekenel (2019)", "MIT licence", REPOSITORY),
    "hockey-fight": PublicSet(
        "Hockey Fight",
        "Nievas et al. (2011)",
        "No licence is stated; ask its authors",
        "https://academictorrents.com/details/38d9ed996a5a75a039b84cf8a137be794e7cee89",
    ),
    "movies": PublicSet(
        "Movies",
        "Nievas et al. (2011)",
        "No licence is stated; ask its authors",
        "https://academictorrents.com/details/70e0794e2292fc051a13f05ea6f5b6c16f3d3635",
    ),
    "violent-flows": PublicSet(
        "Violent Flows",
        "Hassner et al. (2012)",
        "Its authors give it out on request",
        "https://www.openu.ac.il/home/hassner/data/violentflows/",
    ),
    "rwf-2000": PublicSet(
        "RWF-2000",
        "Cheng, Cai and Li (2021)",
        "Its authors have withdrawn it, and any commercial use or sharing needs their permission",
        "https://github.com/mchengny/RWF2000-Video-Database-for-Violence-Detection",
    ),
    "airtlab": PublicSet(
        "AIRTLab",
        "AIRTLab",
        "Its terms are on its page",
        "https://github.com/airtlab/A-Dataset-for-Automatic-Violence-Detection-in-Videos",
    ),
    "ut-interaction": PublicSet(
        "UT-Interaction",
        "Ryoo and Aggarwal (2010)",
        "Its authors ask to be cited",
        "https://cvrc.ece.utexas.edu/SDHA2010/Human_Interaction.html",
    ),
}

log = logging.getLogger(__name__)


def refuse_unavailable(name: str) -> None:
    """If `name` is a set that users must get themselves, say where."""
    word = re.sub(r"[-_ ]", "", name.lower()) if re.fullmatch(r"[\w -]+", name) else ""
    for slug, (title, authors, terms, url) in SETS.items():
        known = slug.replace("-", "")
        if len(word) > 2 and (known.startswith(word) or word.startswith(known)) and slug != SURVEILLANCE_FIGHT:
            raise UsageError(
                f"--data.source {name}: no such folder. {title} is by {authors}. {terms}. Get it at {url} and "
                "give its folder."
            )


def surveillance_fight() -> Path:
    """Its folder in the cache, downloaded if it is missing or has been changed."""
    folder = cache.root() / "sets" / COMMIT[:12] / SURVEILLANCE_FIGHT
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if _checksum(folder) != CHECKSUM:
            names = (path.relative_to(folder.parent).as_posix() for path in folder.rglob("[!.]*") if path.is_file())
            if not all(map(MEMBER.fullmatch, names)):
                raise _make_extra_files_error(folder)
            try:
                _download(folder)
            except (DownloadFailed, zipfile.BadZipFile, zlib.error, EOFError) as error:
                raise ZooError(
                    f"Surveillance Fight could not be had: {error}. Try again, or clone {REPOSITORY} and give "
                    "--data.source that folder."
                ) from error
    return folder


def _download(folder: Path) -> None:
    log.info("%s is by %s. %s; 90 MB.", *SETS[SURVEILLANCE_FIGHT][:3])
    with TemporaryDirectory(dir=folder.parent) as work:
        scratch = Path(work, "files")
        fetch(f"{REPOSITORY}/archive/{COMMIT}.zip", Path(work, "archive.zip"))
        with zipfile.ZipFile(Path(work, "archive.zip")) as archive:
            for name in filter(None, map(MEMBER.fullmatch, archive.namelist())):
                (scratch / name[1]).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(name[0]) as packed, (scratch / name[1]).open("wb") as file:
                    shutil.copyfileobj(packed, file)
        if _checksum(scratch) != CHECKSUM:
            raise DownloadFailed("the files are not those of the pinned commit (wrong SHA-256)")
        for path in [path for path in scratch.rglob("*") if path.is_file()]:  # other files in `folder` are the user's
            target = folder / path.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
        if _checksum(folder) != CHECKSUM:
            raise _make_extra_files_error(folder)


def _make_extra_files_error(directory: Path) -> ZooError:
    return ZooError(
        f"{directory} holds files that are not part of Surveillance Fight. Move them out, or give that directory as "
        "--data.source to use it as it is."
    )


def _checksum(folder: Path) -> str:
    files = [path for path in folder.rglob("[!.]*") if path.is_file()]
    return cache.digest({path.relative_to(folder).as_posix(): sha256(path) for path in files})
