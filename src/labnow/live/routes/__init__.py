"""The routes of the HTTP API, a module for each subject."""

from fastapi import HTTPException

from labnow.live.sensor import LiveSensor
from labnow.live.service import SensorService

MAX_ITEMS = 50_000


def get_sensor(service: SensorService, name: str) -> LiveSensor:
    if sensor := service.sensors.get(name):
        sensor.process_queue()
        return sensor
    if name in service.params.sensors:
        problems = [text for (sensor_name, _), text in service.list_problems().items() if sensor_name == name]
        raise HTTPException(503, " ".join(problems) or "The sensor is being loaded.")
    raise HTTPException(404, f"There is no such sensor; the workspace has {', '.join(service.params.sensors)}.")
