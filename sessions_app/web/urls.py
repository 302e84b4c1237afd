from django.urls import path

from sessions_app.web import access, activity, asks, commands, costs, dialogs, fleet, inspector, session

urlpatterns = [
    path("", fleet.fleet_page),
    path("inbox", asks.inbox_page),
    path("asks/<slug:ask_id>", asks.ask_text),
    path("sessions/<slug:session_id>", session.session_page),
    path("sessions/<slug:session_id>/messages", inspector.earlier_messages),
    path("sessions/<slug:session_id>/messages/<slug:message_id>", inspector.whole_message),
    path("sessions/<slug:session_id>/patch", inspector.whole_patch),
    path("costs", costs.costs_page),
    path("costs/steps", costs.steps_page),
    path("costs.csv", costs.costs_csv),
    path("models", costs.models_page),
    path("activity", activity.activity_page),
    path("commands", commands.command),
    path("dialogs/switch", dialogs.switch_dialog),
    path("dialogs/stop-all", dialogs.stop_all_dialog),
    path("signin/<slug:secret>", access.sign_in),
    path("signout", access.sign_out),
]
