# Usage: rails.rb PORT. See tests/it/proxy/clients.rs.
require "active_record"

ActiveRecord::Base.establish_connection("postgres://app@127.0.0.1:#{ARGV[0]}/postgres")

class Item < ActiveRecord::Base
  belongs_to :parent, class_name: "Item", foreign_key: :g
end

("a".."e").each do |name|
  Item.where(id: 1).update_all(name: name)
  10.times do
    p Item.joins(:parent).where(id: 1).pluck(:id, :name, :at)
    Item.transaction { p Item.find(1).attributes }
  end
end
