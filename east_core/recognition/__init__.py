"""Text recognition as a plug-in step after detection: the `Recognizer` protocol and its adapters."""
