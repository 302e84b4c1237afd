from django.urls import path

from sessions_app.api import commands, reads
from sessions_app.api.base import api

for module in (reads, commands):
    api.add_router("", module.router)

urlpatterns = [path("api/v1/", api.urls)]
