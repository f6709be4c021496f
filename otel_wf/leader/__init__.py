"""Runs beside an engine's leader: tracks jobs and folds journals into the recording."""
