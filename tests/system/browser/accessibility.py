from pathlib import Path

from tests.support.needs import missing

AXE = Path(__file__).parents[3] / "node_modules/axe-core/axe.min.js"


def serious_findings(page, only=None):
    """Check every rule of axe-core, or `only` the one of that name."""
    if not AXE.exists():
        missing("axe-core")
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    options = {"resultTypes": ["violations"]} | ({"runOnly": [only]} if only else {})
    found = page.evaluate("options => axe.run(options).then(result => result.violations)", options)
    return [
        (page.url, violation["id"], [node["html"][:120] for node in violation["nodes"]])
        for violation in found
        if violation["impact"] in ("serious", "critical")
    ]
