from django.urls import path

from sessions_app.api import administering, commands, guarding, insight, reads  # noqa: F401  (they declare the calls)
from sessions_app.api.base import api

urlpatterns = [path("api/v1/", api.urls)]
