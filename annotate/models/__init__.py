from annotate.models.acceptance import Acceptance, AuditCheck, PoolEntry
from annotate.models.accounts import (
    ApiToken,
    FormReceipt,
    Identity,
    Invitation,
    Membership,
    Role,
    SignInAttempt,
    User,
)
from annotate.models.annotations import Annotation, Annotator, Assignment
from annotate.models.batches import Recipient, SentTrace, TraceBatch, UndrawnTrace
from annotate.models.combined import CombinedFit, QueueRebuild, TracePriority
from annotate.models.jobs import Batch, Job, Miss, Presence
from annotate.models.projects import Guidelines, Project
from annotate.models.quality import Gold, ReviewCase, Statistics
from annotate.models.reward_models import ModelVersion, TraceFeatures
from annotate.models.servers import ModelServer
from annotate.models.site import Delivery, Event, SiteSettings, Webhook
from annotate.models.suggestions import (
    AutomaticRun,
    SeenSuggestion,
    StoredReply,
    Suggestion,
    SuggestionRun,
    WithdrawnSuggestion,
)
from annotate.models.traces import (
    Image,
    Import,
    JournalEntry,
    Problem,
    Snapshot,
    SourceRecord,
    Trace,
    TraceText,
)

__all__ = [
    "Acceptance",
    "Annotation",
    "Annotator",
    "ApiToken",
    "Assignment",
    "AuditCheck",
    "AutomaticRun",
    "Batch",
    "CombinedFit",
    "Delivery",
    "Event",
    "FormReceipt",
    "Gold",
    "Guidelines",
    "Identity",
    "Image",
    "Import",
    "Invitation",
    "Job",
    "JournalEntry",
    "Membership",
    "Miss",
    "ModelServer",
    "ModelVersion",
    "PoolEntry",
    "Presence",
    "Problem",
    "Project",
    "QueueRebuild",
    "Recipient",
    "ReviewCase",
    "Role",
    "SeenSuggestion",
    "SentTrace",
    "SignInAttempt",
    "SiteSettings",
    "Snapshot",
    "SourceRecord",
    "Statistics",
    "StoredReply",
    "Suggestion",
    "SuggestionRun",
    "Trace",
    "TraceBatch",
    "TraceFeatures",
    "TracePriority",
    "TraceText",
    "UndrawnTrace",
    "User",
    "Webhook",
    "WithdrawnSuggestion",
]
