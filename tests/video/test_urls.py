"""Naming streams without their secrets."""

import pytest

from datamodules.video.urls import expand_variables, is_stream_url, redact_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://guard:pa@s/s#w:d@cam.local:554/a", "rtsp://cam.local:554/a"),
        ("rtsp://guard:1234/5?6@cam/a", "rtsp://cam/a"),
        ("rtsp://guard:a&b=c@cam/a", "rtsp://cam/a"),
        ("rtsp://guard:p=1@[::1]:554/a", "rtsp://[::1]:554/a"),
        ("http://cam/v.cgi?loginuse=a&loginpas=s3@cret", "http://cam/v.cgi?***"),
        ("http://guard:x@cam:80/v.cgi?p=s3@cret", "http://***/v.cgi?***"),
        ("http://cam.local:8080/v.cgi?p=s3@cret", "http://cam.local:8080/v.cgi?***"),
        ("rtsp://admin:12/a=b@cam/live", "rtsp://***/***"),
        ("rtsp://nvr/live/abcd-efgh-1234-mnop", "rtsp://nvr/live/***"),
        ("http://cam/video.cgi?pwd=s3&cr=et", "http://cam/video.cgi?***"),
        ("rtsp://cam/user=admin&password=s3/cret&channel=1.sdp", "rtsp://cam/***"),
        ("rtsps://nvr:7441/aB3dE5fG7hJ9kL1m?enableSrtp", "rtsps://nvr:7441/***?***"),
        ("https://host/live/0b9f3c1e-52aa-4d0c-9a51-7c1d2e3f4a5b/index.m3u8", "https://host/live/***/index.m3u8"),
        ("rtsp://nvr/qwhdkzlpmvbxnrtc", "rtsp://nvr/***"),
        ("http://cam/token/hunter/video", "http://cam/token/***/video"),
        ("rtsp://cam/Streaming/Channels/101", "rtsp://cam/Streaming/Channels/101"),
        ("rtsp://cam/h264Preview_01_main", "rtsp://cam/h264Preview_01_main"),
        ("rtsp://${HOST}/${KEY}", "rtsp://${HOST}/${KEY}"),
        ("webcam:0", "webcam:0"),
    ],
)
def test_redact_url(url, expected):
    assert redact_url(url) == expected


def test_variables_are_encoded_only_in_login_and_query(monkeypatch):
    monkeypatch.setenv("SECRET", "a/b&c")
    monkeypatch.setenv("CAMERA", "rtsp://guard:x@cam/a")
    assert (
        expand_variables("rtsp://u:${SECRET}@cam/${SECRET}?p=${SECRET}") == "rtsp://u:a%2Fb%26c@cam/a/b&c?p=a%2Fb%26c"
    )
    assert is_stream_url("${CAMERA}")
    assert redact_url("${CAMERA}") == "${CAMERA}"
