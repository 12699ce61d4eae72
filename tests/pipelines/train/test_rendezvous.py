from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

from pipelines.train.rendezvous import FileRendezvousConfig


def test_workers_rendezvous_and_listen_on_loopback_only(ray_cluster, tmp_path):
    def gather_listen_addresses():
        import psutil
        import torch.distributed

        listeners = [
            connection.laddr.ip
            for connection in psutil.Process().net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        gathered = [None, None]
        torch.distributed.all_gather_object(gathered, {address.removeprefix("::ffff:") for address in listeners})
        return gathered

    trainer = TorchTrainer(
        gather_listen_addresses,
        torch_config=FileRendezvousConfig(),
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(tmp_path)),
    )
    assert trainer.fit().return_value == [{"127.0.0.1"}, {"127.0.0.1"}]
