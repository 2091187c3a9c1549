"""skevalopt.metrics"""
