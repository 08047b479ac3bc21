"""`make docs`: builds the manual's site, and fails on a broken link or an undocumented name."""

import html
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from support.api_reference import undocumented
from support.processes import ROOT

PAGES = ROOT / "build" / "pages"
SITE = ROOT / "build" / "site"


def broken_links(site: Path) -> Iterator[str]:
    """Zensical checks only links between pages. This covers images, files and the reference."""
    texts = {page.resolve(): page.read_text(encoding="utf-8") for page in site.rglob("*.html")}
    for page, text in texts.items():
        if page.name == "404.html":  # It is served at any path, so its links are absolute.
            continue
        for link in sorted({*re.findall(r'<\w[^>]* (?:href|src)="([^"]+)"', text)}):
            url = urlsplit(html.unescape(link))
            if url.scheme:
                continue
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            if not (target.is_relative_to(site.resolve()) and target.exists()):
                yield f"{page.name} links to {link}, which is not in the site."
            elif url.fragment and f' id="{url.fragment}"' not in texts.get(target, ""):
                yield f"{page.name} links to {link}, and that page has no such heading."


def main() -> int:
    # The copy keeps the repository's layout, so that each link works in both.
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES / "docs")
    for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE"):
        shutil.copy(ROOT / name, PAGES)
    build = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    if subprocess.run(build, cwd=ROOT).returncode:
        return 1

    reference = "".join(page.read_text(encoding="utf-8") for page in PAGES.glob("docs/api*.md"))
    settings = (ROOT / "zensical.toml").read_text(encoding="utf-8")
    pages = (page.relative_to(PAGES).as_posix() for page in PAGES.rglob("*.md"))
    faults = [
        *(f"Add {page} to `nav` in zensical.toml." for page in pages if page not in settings),
        *broken_links(SITE),
        *undocumented(ROOT / "src", reference),
    ]
    if faults:
        print(*faults, sep="\n", file=sys.stderr)
        return 1
    print("To read and search it, run: python3 -m http.server -b 127.0.0.1 -d build/site")
    return 0


if __name__ == "__main__":
    sys.exit(main())
