"""Multilingual addressee and response selection."""

from adversharing.errors import require_training

require_training()

from adversharing.chat.requests import Selection
from adversharing.chat.scores import ChatScores
from adversharing.chat.selector import ChatSelector, load
from adversharing.chat.settings import ChatSettings
from adversharing.chat.training import train
from adversharing.data.chats import ChatLayout

__all__ = ["ChatLayout", "ChatScores", "ChatSelector", "ChatSettings", "Selection", "load", "train"]
