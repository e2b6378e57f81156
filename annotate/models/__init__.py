from annotate.models.acceptance import Acceptance, PoolEntry
from annotate.models.events import Event
from annotate.models.jobs import Batch, Job, Presence
from annotate.models.labelling import Annotation, Annotator, Assignment
from annotate.models.people import (
    ApiToken,
    Identity,
    Invitation,
    Membership,
    Role,
    SignInAttempt,
    User,
)
from annotate.models.projects import Guidelines, Project
from annotate.models.quality import Gold, ReviewCase
from annotate.models.receipts import FormReceipt
from annotate.models.servers import ModelServer
from annotate.models.site import SiteSettings
from annotate.models.snapshots import Snapshot
from annotate.models.statistics import Statistics
from annotate.models.suggestions import (
    AutomaticRun,
    SeenSuggestion,
    StoredReply,
    Suggestion,
    SuggestionRun,
)
from annotate.models.traces import Import, Problem, Sighting, Trace, TraceText
from annotate.models.versions import Forecast, ModelVersion
from annotate.models.webhooks import Delivery, Webhook

__all__ = [
    "Acceptance",
    "Annotation",
    "Annotator",
    "ApiToken",
    "Assignment",
    "AutomaticRun",
    "Batch",
    "Delivery",
    "Event",
    "Forecast",
    "FormReceipt",
    "Gold",
    "Guidelines",
    "Identity",
    "Import",
    "Invitation",
    "Job",
    "Membership",
    "ModelServer",
    "ModelVersion",
    "PoolEntry",
    "Presence",
    "Problem",
    "Project",
    "ReviewCase",
    "Role",
    "SeenSuggestion",
    "Sighting",
    "SignInAttempt",
    "SiteSettings",
    "Snapshot",
    "Statistics",
    "StoredReply",
    "Suggestion",
    "SuggestionRun",
    "Trace",
    "TraceText",
    "User",
    "Webhook",
]
