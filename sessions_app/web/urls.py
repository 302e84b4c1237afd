from django.urls import path

from sessions_app.web import access, activity, asks, commands, dialogs, fleet, session

urlpatterns = [
    path("", fleet.fleet_page),
    path("inbox", asks.inbox_page),
    path("asks/<slug:ask_id>", asks.ask_text),
    path("sessions/<slug:session_id>", session.session_page),
    path("activity", activity.activity_page),
    path("commands", commands.command),
    path("dialogs/switch", dialogs.switch_dialog),
    path("dialogs/stop-all", dialogs.stop_all_dialog),
    path("signin/<slug:secret>", access.sign_in),
    path("signout", access.sign_out),
]
