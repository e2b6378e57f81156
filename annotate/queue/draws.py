"""Each trace's random draw, which decides the blind set, overlap, spot checks and gold's order.

Annotators know a trace's text and can read this code, so the draws are keyed with a secret. It is
in the database, so that every worker has it and a backup carries it.

The blind set is shown in random order and with no hints, to measure machines by. It is the traces
with the lowest `blind_share` of draws, and those of the held-out problems. It is fixed in advance:
a sample of whatever the queue had left would be easier, and would flatter the machines.

Under a target error the random start takes the blind set's place. Every trace is blind until it
ends, and none afterwards, because more random labels would spend the time that a target saves.
"""

import hashlib
from typing import Any

from django.db.models import Exists, OuterRef, Q
from django.utils.crypto import salted_hmac

from annotate.formats.records import Split
from annotate.models import Problem, Project, SiteSettings
from annotate.models.projects import digest_at
from training.splits import hashed_split, problem_digest

# A draw has 32 hex digits. The first eight place a trace in the blind set, the second eight in the
# overlap's share, the third eight among the spot checks, and the last eight order the gold.
GOLD_ORDER_FROM = 25
# Whether the trace `t` is blind. The || keeps the planner off the index of draws.
BLIND_SQL = """(t.draw || '' < %(blind_end)s OR (%(holds_out)s AND
    (SELECT p.split FROM annotate_problem p WHERE p.id = t.problem_id) <> 'train'))"""


def site_key() -> bytes:
    """Return the secret, which is made at the first import. Call it in a write transaction."""
    site, _ = SiteSettings.objects.get_or_create(pk=1)
    if not site.draw_key:
        made = salted_hmac("steplabel.draws", "", algorithm="sha256").hexdigest()
        SiteSettings.objects.filter(draw_key="").update(draw_key=made)
        site.refresh_from_db()
    return bytes.fromhex(site.draw_key)


def draw_for(digest: str, key: bytes) -> str:
    return hashlib.blake2b(digest.encode(), key=key, digest_size=16).hexdigest()


def split_for(problem: str, key: bytes) -> Split:
    """Held-out problems are blind, so this is keyed too. A site's projects all agree on it."""
    return hashed_split(draw_for(problem_digest(problem), key))


def overlap_of(project: Project, draw: str) -> int:
    return project.overlap if draw[8:16] < project.overlap_end else 1


def is_spot_checked(project: Project, draw: str) -> bool:
    return draw[16:24] < digest_at(project.spot_check_share)


def is_public(draw: str, digest: str) -> bool:
    """Whether annotators can compute the draw. Traces stored before schema 0012 use the digest."""
    return draw[:24] == digest[:24]


def is_publicly_blind(project: Project, digest: str, problem: str) -> bool:
    """Whether a trace with this text would be blind if its draw were public."""
    return digest < digest_at(project.blind_share) or hashed_split(problem) != "train"


def has_blind_set(project: Project) -> bool:
    """With no blind share and no reward model there is nothing to measure."""
    return project.blind_share > 0 or project.model_in_use_id is not None


def is_drawing_blind(project: Project) -> bool:
    return project.is_learning if project.target_error else has_blind_set(project)


def blind_parameters(project: Project) -> dict[str, Any]:
    if project.target_error:
        return {"blind_end": digest_at(project.is_learning), "holds_out": False}
    return {"blind_end": digest_at(project.blind_share), "holds_out": has_blind_set(project)}


def blind_condition(project: Project) -> Q:
    held_out = Problem.objects.filter(pk=OuterRef("problem")).exclude(split="train")
    blind = blind_parameters(project)
    by_draw = Q(draw__lt=blind["blind_end"])
    return by_draw | Q(Exists(held_out)) if blind["holds_out"] else by_draw
