write_chat_report = None
