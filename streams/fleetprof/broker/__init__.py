"""What collectors and workers share about Kafka: how to connect, the topics, and sending."""
